"""JSONL in, a filter and a map, Snappy Parquet out. The harness times the whole process."""

import os
from glob import glob
from typing import Any

from benchmarks.contenders import hide

WORKERS = 2


def usable(lang: str, text: str) -> bool:
    return lang == "en" and len(text) >= 200


def cleaned(text: str) -> tuple[str, int]:
    text = text.strip().lower()
    return text, len(text.split())


def keep(record: dict[str, Any]) -> bool:
    return usable(record["lang"], record["text"])


def clean(record: dict[str, Any]) -> dict[str, Any]:
    text, size = cleaned(record["text"])
    return {"id": record["id"], "text": text, "size": size}


def clean_table(table: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    table = table.filter(pc.and_(pc.equal(table["lang"], "en"), pc.greater_equal(pc.utf8_length(table["text"]), 200)))
    text = pc.utf8_lower(table["text"])
    return pa.table({"id": table["id"], "text": text, "size": pc.utf8_length(text)})


def ours(source: str, out: str, variant: str = "") -> None:
    hide("pandas")
    from airflow_pipeplugin import read_jsonl

    pipe = read_jsonl(source)
    if variant == "vectorised":
        pipe = pipe.map_batches(clean_table, format="arrow")
    else:
        pipe = pipe.filter(keep).map(clean)
        pipe = pipe.dedup("text") if variant == "dedup" else pipe
    pipe.write_parquet(f"{out}/parquet").run(workers=WORKERS, workspace=f"{out}/workspace")


def hf_datasets(source: str, out: str) -> None:
    """Streaming in two processes, with the filter and the map as one batched function: its fastest form."""
    hide("torch")
    from multiprocessing import get_context

    import datasets

    datasets.disable_progress_bars()
    files = sorted(glob(f"{source}/*"))
    os.makedirs(f"{out}/parquet")
    with get_context("fork").Pool(WORKERS) as pool:
        pool.starmap(_hf_stream, [(files[rank::WORKERS], f"{out}/parquet/{rank}.parquet") for rank in range(WORKERS)])


def _hf_stream(files: list[str], path: str) -> None:
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    stream = _hf_json(datasets, files, streaming=True)
    schema = pa.schema({"id": pa.int64(), "text": pa.string(), "size": pa.int64()})
    with pq.ParquetWriter(path, schema, compression="snappy") as writer:
        for batch in stream.iter(batch_size=2000):
            writer.write_table(pa.table(_clean_columns(batch), schema))


def hf_datasets_cached(source: str, out: str) -> None:
    """The usual form: load into its Arrow cache, map in two processes, export."""
    hide("torch")
    from multiprocessing import set_start_method

    import datasets

    set_start_method("fork")
    datasets.disable_progress_bars()
    loaded = _hf_json(datasets, sorted(glob(f"{source}/*")), cache_dir=f"{out}/cache", num_proc=WORKERS)
    result = loaded.map(_clean_columns, batched=True, remove_columns=loaded.column_names, num_proc=WORKERS)
    result.to_parquet(f"{out}/parquet/0.parquet")


def _hf_json(datasets: Any, files: list[str], **options: Any) -> Any:
    return datasets.load_dataset("json", data_files=files, split="train", **options)


def _clean_columns(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
    rows = zip(batch["id"], batch["lang"], batch["text"], strict=True)
    kept = [(number, *cleaned(text)) for number, lang, text in rows if usable(lang, text)]
    return {name: [row[index] for row in kept] for index, name in enumerate(("id", "text", "size"))}


def daft(source: str, out: str, variant: str = "") -> None:
    hide("pandas", "ray")
    import daft
    from daft import DataType, col

    frame = daft.read_json(f"{source}/*.jsonl")
    if variant == "vectorised":
        frame = frame.where((col("lang") == "en") & (col("text").length() >= 200))
        frame = frame.select("id", col("text").lower()).with_column("size", col("text").length())
    else:

        @daft.func.batch(return_dtype=DataType.bool())
        def are_usable(langs: Any, texts: Any) -> Any:
            return list(map(usable, langs.to_pylist(), texts.to_pylist(), strict=True))

        @daft.func.batch(return_dtype=DataType.struct({"text": DataType.string(), "size": DataType.int64()}))
        def all_cleaned(texts: Any) -> Any:
            import pyarrow as pa

            rows = list(map(cleaned, texts.to_pylist()))
            columns = [
                pa.array([row[0] for row in rows], pa.large_string()),
                pa.array([row[1] for row in rows], pa.int64()),
            ]
            return pa.StructArray.from_arrays(columns, ["text", "size"])

        frame = frame.where(are_usable(col("lang"), col("text"))).select("id", all_cleaned(col("text")).unnest())
    if variant == "dedup":
        frame = frame.distinct("text")
    frame.write_parquet(f"{out}/parquet", compression="snappy")


def datatrove(source: str, out: str) -> None:
    hide("pandas", "ray")
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import ParquetWriter

    def work(documents: Any, rank: int = 0, world_size: int = 1) -> Any:
        for document in documents:
            if usable(document.metadata["lang"], document.text):
                document.text, document.metadata["size"] = cleaned(document.text)
                yield document

    writer = ParquetWriter(
        f"{out}/parquet",
        adapter=lambda _, document: {"id": document.id, "text": document.text, "size": document.metadata["size"]},
        use_content_defined_chunking=False,
        write_page_index=False,
    )
    steps = [JsonlReader(source, add_file_path=False), work, writer]
    LocalPipelineExecutor(steps, tasks=WORKERS, logging_dir=f"{out}/logs", start_method="fork").run()


def ray_data(source: str, out: str) -> None:
    hide("torch")
    # Ray asks the cloud metadata services who it runs on, even with usage reports off, unless it finds this file.
    os.environ["HOME"] = out
    with open(f"{out}/ray_bootstrap_config.yaml", "w") as file:
        file.write("max_workers: 0\n")
    import pyarrow as pa
    import ray

    ray.init(num_cpus=WORKERS, include_dashboard=False, log_to_driver=False)
    records = ray.data.read_json(source)
    records = records.map_batches(lambda table: pa.table(_clean_columns(table.to_pydict())), batch_format="pyarrow")
    records.write_parquet(f"{out}/parquet", compression="snappy")
    ray.shutdown()
