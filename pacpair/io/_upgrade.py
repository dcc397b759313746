"""The saved models of earlier releases, in today's format."""

from typing import Any


def upgrade_model(document: dict[str, Any]) -> dict[str, Any]:
    """A model.json of any version, with the keys that versions 1 and 2 may lack."""
    if document["version"] not in (1, 2):
        return document
    if document["kind"] == "ratings":
        return {"groups": None, "covariates": []} | document
    plain_column = {"kind": None, "unit": None, "blanks": None, "span": None}
    columns = [plain_column | column for column in document["inputs"]["columns"]]
    inputs = document["inputs"] | {"columns": columns}
    return {"components": 1, "constant": 0, "calibration": None} | document | {"inputs": inputs}
