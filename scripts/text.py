"""Runs, or resumes, the study of texts. Its files are looked for in `$PBB_DATA/text/`."""

import sys
from collections.abc import Iterator

from scripts.jobs import Job, find_file, run_study

_MINILM = "dataset.encoder=sentence-transformers/all-MiniLM-L6-v2"
_BANKING, _SMS, _SST = "banking77/train.csv", "sms_spam/SMSSpamCollection", "sst2/train.csv"

RUNS = {  # the file, and the other settings
    "banking77-auto": (_BANKING, ["method=auto"]),
    "banking77-auto-minilm": (_BANKING, ["method=auto", _MINILM]),
    "banking77-network-minilm": (_BANKING, ["experiment=text", _MINILM]),
    "sms-auto": (_SMS, ["method=auto", "dataset.target=1", "dataset.merge_copies=true"]),
    "sst2-lora": (_SST, ["dataset.encoder=FacebookAI/roberta-base", "architecture.adapter=lora"]),
}


def jobs() -> Iterator[Job]:
    for name, (file, settings) in RUNS.items():
        path = find_file("text", file)
        yield name, ["dataset=table", f"dataset.path={path}", *settings] if path else None


if __name__ == "__main__":
    sys.exit(run_study("text", jobs()))
