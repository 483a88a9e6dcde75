"""Runs pipes.

| modules | job |
|---|---|
| `streams`, `phases`, `sharding` | what the runtime drives: a feed, a pass into a sink, or a phase of one |
| `assembly`, `layout`, `probing`, `windows` | turn a pipe into flows, and its chunks into units of work |
| `flow`, `limit` | the parent's half of a flow: it decides the scans in order, and commits |
| `work`, `slices` | the worker's half: it reads a chunk, runs the stages, and finishes it |
| `cursor`, `barrier`, `rolling`, `mixer`, `masks` | the inlets, from which a flow gets its chunks |
| `parcel`, `bales`, `places` | records and their places, on their way from one flow to the next |
| `memory` | what the task took in other runs |
"""
