"""The keys of a problem file, and messages for those that are wrong."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from jaxpde.errors import InputError, unknown

Word = Annotated[str, AfterValidator(lambda word: word.strip().lower())]
# "none" is for a reader that would otherwise ask.
Symmetry = Annotated[
    Literal["none", "circular", "spherical"], BeforeValidator(lambda word: str(word).strip().lower())
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Numbers = float | list[Any]


class Keys(BaseModel):
    """A table whose keys may have any letter case, and whose unknown keys are refused."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise InputError(f"expected a table with the keys {', '.join(cls.model_fields)}; got {table!r}.")
        folded = {key.lower(): value for key, value in table.items()}
        if len(folded) < len(table):
            raise InputError("a key is given twice, in different letter case. Keep one.")
        if strangers := folded.keys() - cls.model_fields.keys():
            raise unknown("key", min(strangers), cls.model_fields)
        return folded


class ParameterKeys(Keys):
    lower: Numbers | None = None
    upper: Numbers | None = None
    value: Numbers | None = None
    scale: Word | None = None
    start: tuple[Numbers, Numbers] | None = None


class FileKeys(Keys):
    model: str
    noise: Word | None = None
    options: dict[str, Any] = {}
    experiment: list[dict[str, Any]] | dict[str, Any] = []
    parameters: dict[str, Any] = {}


class _CameraKeys(Keys):
    pixel_size: Positive | list[Positive] | None = None
    channel: int | str | None = None
    select: dict[str, int] | None = None
    exclude: str | None = None
    offset: float = 0.0
    saturation: Positive | None = None


class ImageKeys(_CameraKeys):
    image: str

    @property
    def label(self) -> str:
        return self.image


class FilteredImageKeys(ImageKeys):
    mser: bool | dict[str, Any] = False


class MserKeys(Keys):
    min_area: int | None = None
    max_area: int | None = None
    min_gain: float | None = None
    delta: float | None = None
    smoothing: float | None = None


class FrameKeys(_CameraKeys):
    image: str | Annotated[list[str], Field(min_length=1)]
    times: list[float] | None = None
    interval: Positive | None = None

    @property
    def label(self) -> str:
        return self.image if isinstance(self.image, str) else self.image[0]


class SymmetryKeys(Keys):
    symmetry: Symmetry = "none"


class TableKeys(Keys):
    table: str
    position: str
    value: str


AnyKeys = TypeVar("AnyKeys", bound=Keys)


def checked(keys: type[AnyKeys], table: Any) -> AnyKeys:
    """`table` as `keys`, or an `InputError` for its first fault."""
    try:
        return keys.model_validate(table)
    except ValidationError as errors:
        error = errors.errors()[0]
        if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
            raise cause from None
        if error["type"] == "missing" and len(error["loc"]) == 1:
            raise InputError(f"the key {error['loc'][0]!r} is missing. Add it.") from None
        raise InputError(f"{error['loc'][0]}: {error['msg'].lower()}; got {error['input']!r}.") from None
