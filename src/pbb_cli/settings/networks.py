"""The settings of each `architecture=` and `prior=` that has any of its own."""

from pbb_cli.errors import Notice
from pbb_cli.settings.schema import ArchitectureConfig, PriorConfig, SuppliedConfig
from pbb_cli.settings.section import setting


class CompactConfig(ArchitectureConfig, option="compact"):
    depth: int = setting("The number of convolutions in a stage.", default=2, ge=1, le=20)
    mirror: bool = setting("Average the features of an image and of its mirror image.", default=False)


class CustomConfig(SuppliedConfig, option="custom"):
    ASSUMPTIONS = (
        Notice(
            "code_keeps_no_state",
            "The supplied code keeps no memory of its inputs. It was probed for one, which is no proof.",
        ),
        *SuppliedConfig.ASSUMPTIONS,
    )


class FilterBankConfig(ArchitectureConfig):
    """A network whose one dense layer takes the responses of a few filters, averaged in cells."""

    HUES = 8  # that `opponent` tells apart, besides grey

    cells: int = setting("Responses are averaged in this many cells along each side.", default=7, ge=1, le=64)
    upright: bool = setting(
        "Centre, straighten and resize each image by its own moments. It suits handwriting.", default=False
    )
    mirror: bool = setting("Average the features of an image and of its mirror image.", default=False)
    mirror_share: float = setting(
        "The mirror image's share in that average. Below a half, the network can still tell left from right.",
        default=0.5,
        gt=0,
        le=0.5,
    )
    opponent: bool = setting(
        "Filter grey and two colour differences in place of red, green and blue, and add each cell's hues.",
        default=False,
    )
    patterns: int = setting(
        "The number of fixed random filters in a second layer, whose features are added.",
        default=0,
        ge=0,
        le=4096,
    )
    pattern_cells: int = setting("As `architecture.cells`, for that layer.", default=3, ge=1, le=64)

    def features(self, maps: int) -> int:
        """Return the number of features, if the first filters give so many maps."""
        hues = self.HUES + 1 if self.opponent else 0
        return (maps + hues) * self.cells**2 + self.patterns * self.pattern_cells**2


class GaborConfig(FilterBankConfig, option="gabor"):
    orientations: int = setting("The number of directions that the filters have.", default=4, ge=2, le=32)
    wavelength: float = setting("The filters' wavelength, in pixels.", default=4.0, ge=2, le=64)


class LeanConfig(FilterBankConfig, option="lean"):
    filters: int = setting("The number of filters.", default=8, ge=1, le=1024)
    kernel: int = setting("The side of a filter, in pixels.", default=3, ge=1, le=31)
    detail: int = setting(
        "Before the filters, each pixel loses the mean of those within this many pixels.",
        default=0,
        ge=0,
        le=15,
    )
    power: float = setting("The averages in the cells are raised to this power.", default=0.33, ge=0.1, le=1)


class PretrainedConfig(SuppliedConfig, option="pretrained"):
    backbone: str | None = setting(
        "A timm model, with or without `timm/`. Its weights are downloaded, unless `architecture.weights` is given.",
        default="resnet18.a1_in1k",
    )
    resolution: int | None = setting(
        "Images are resized to this side. By default it is the backbone's own.", default=None, ge=8, le=1024
    )


class FromRunConfig(PriorConfig, option="from_run"):
    IS_INHERITED = True


class LearntConfig(PriorConfig, option="learnt"):
    IS_LEARNT = True
