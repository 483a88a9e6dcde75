"""What a task's result depends on, so that progress is never resumed after any of it has changed."""
