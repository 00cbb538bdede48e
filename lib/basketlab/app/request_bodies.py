"""The schemas of the API's request bodies."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints, ValidationError, model_validator
from starlette.requests import Request

from basketlab.app.actions import Action
from basketlab.app.http_errors import ApiError

Id = Annotated[str, StringConstraints(min_length=1, max_length=500)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
ResultCount = Annotated[int, Field(ge=1, le=100)]


class RequestBody(BaseModel, extra="forbid", strict=True):
    """The base schema, which rejects unknown fields and does not coerce types."""


class SearchBody(RequestBody):
    """The body of `POST /api/search`."""

    text: Text
    n: ResultCount = 10


class ActionBody(RequestBody):
    """The body of `POST /api/list/actions`."""

    action: Action
    item: Id | None = None
    text: Text | None = None
    revision: int | None = None
    key: Text | None = None
    undoes: Text | None = None
    seen: int | None = None
    age: float = Field(0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.undoes:
            if self.action != "undo" or self.item or self.text or self.revision is not None:
                raise ValueError("`undoes` requires the action `undo`, without `item`, `text` or `revision`")
            return self
        if not (self.item or self.text):
            raise ValueError("`item` or `text` is required")
        if (self.action == "undo") != (self.revision is not None):
            raise ValueError("`revision` is required for the action `undo`, and invalid for any other")
        return self


class RenameBody(RequestBody):
    """The body of `PATCH /api/list`."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=60)]


class RecommendBody(RequestBody):
    """The body of `POST /api/recommend`."""

    recommender: Id | None = None
    customer: Id | None = None
    cart: list[Id] = []
    exclude: list[Id] = []
    n: ResultCount = 10
    new_only: bool = False


async def parse_body[B: RequestBody](request: Request, schema: type[B]) -> B:
    """Return the JSON body of `request` as a `schema`, or raise ApiError 422 for its first invalid field."""
    try:
        return schema.model_validate_json(await request.body())
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"])) or "request"
        raise ApiError(422, f"{field_path}: {first_error['msg'].removeprefix('Value error, ')}.") from error
