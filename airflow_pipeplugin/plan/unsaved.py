def unsaved_state(calls, task):
    return []
