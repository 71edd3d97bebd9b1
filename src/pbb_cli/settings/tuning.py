"""The keys under `tune.`. They steer a search, and are no part of the run that it ends with."""

from pbb_cli.settings.section import Section, setting


class TuneSettings(Section):
    trials: int = setting("The number of settings to try.", default=20, ge=1, le=1000)
    share: float | None = setting(
        "The share of the training data that the trials see, which is then left out of n. By default they see the "
        "prior set. With a data-free prior they see all the data if the certificate can pay for that, and otherwise "
        "a fifth.",
        default=None,
        gt=0,
        lt=1,
    )
    prune: bool = setting(
        "Give each trial a short try first, and drop it unless that is in the best quarter.", default=True
    )
