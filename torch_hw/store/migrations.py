"""From the description in a model file of any released format to that of the current one. Tensors kept their names."""

from typing import Any

FORMAT_VERSION = 2
# What format 1 did before each of these could be chosen.
_FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "svm": {"average": False, "multiclass": "ovr"},
    "ensemble": {"average": False, "max_features": "all", "splitter": "best"},
}


def migrated(description: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return description
    schema = dict(description["schema"])
    mark = schema.pop("decimal_mark")
    schema["columns"] = schema["columns"] and [
        {"type": "number", "name": column["name"], "mark": mark}
        if column["categories"] is None
        else {"type": "category"} | column
        for column in schema["columns"]
    ]
    settings = description["settings"] | _FORMAT_1_SETTINGS.get(description["learner"], {})
    return description | {"settings": settings, "schema": schema, "positive": 1}
