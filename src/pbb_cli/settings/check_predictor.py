"""Refuses a choice of the certified predictor, or of its inputs, that does not go with the other settings."""

from pbb_cli.errors import InputError, Setting, say
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import FIXED_PREDICTORS, Config


def check_predictor(config: Config) -> None:
    certify, predictor = config.certify, Setting("certify.predictor", config.certify.predictor)
    if certify.noise and certify.perturbation:
        raise InputError(
            "certify.noise does not go with certify.perturbation. Let your function add the noise."
        )
    if not (certify.predictor or certify.reference):
        return
    if certify.reference and certify.predictor != "model":
        raise InputError(
            "This run compares two others. For another predictor, name the run that it was made from."
        )
    if certify.predictor not in FIXED_PREDICTORS or (certify.predictor == "model" and not certify.reference):
        raise InputError(
            say("{} is none of mean, vote and exact_vote.", predictor),
            "For the model of another run, use `pbb certify RUN certify.predictor=OTHER_RUN`.",
        )
    if not config.certifies_error_alone or certify.per_class:
        raise InputError(
            "A limit that follows from another predictor's is on the plain error rate of a classifier. It takes no "
            "other metric, threshold or certify.per_class. For those, use `pbb export` or method=auto."
        )
    if certify.by_disagreement and certify.perturbs:
        raise InputError(
            "A limit by disagreement is on clean inputs. Remove certify.noise or certify.perturbation."
        )
    if certify.by_disagreement and certify.unlabelled is None and not ignored_by(config, "certify.predictor"):
        raise InputError(
            "A limit by disagreement needs inputs that no model has seen. Set certify.unlabelled=FILE, or "
            "certify.unlabelled=test for those of the test set."
        )
    if certify.predictor == "vote" and config.has_adapters:
        raise InputError("A stored vote would copy the whole pretrained network. Use certify.predictor=mean.")
