"""Saved models, in a documented format without pickle. Opening one does not import JAX.

## The format

A file is one JSON object, with `"format": "pacpair-model"`, `"version": 3`, and a `kind` of
`ranker`, `preference`, `metric` or `ratings`.

Its `checksum` detects damage, and is no signature. It is the SHA-256 of Python's
`json.dumps(the other keys, sort_keys=True)`, with every number read as a float and -0.0 as 0.0. So
the file may be reformatted, but not edited.

Releases 0.1.0 and 0.2.0 wrote versions 1 and 2, and cannot read version 3. Those have no
`checksum`, `skip` or `unit_length`. They leave out `components` if it is 1, `constant` if it is 0,
and `calibration`, `covariates` and a column's `kind`, `unit`, `blanks` and `span` if there are
none. Ratings may lack `groups`, which are then unknown.

### Rankers, preferences and metrics

| Key | Value |
|---|---|
| `scaling.center`, `.scale`, `.limit` | one number for each feature; a null limit is infinite |
| `weights` | one matrix for each layer, with a row for each input |
| `biases` | one vector for each hidden layer |
| `components` | the columns of the last layer: 1, or a metric's coordinates |
| `skip` | a matrix of features × components, or null |
| `unit_length` | true or false |
| `calibration` | for two labels, a and b of the higher's chance sigmoid(a·h + b); else null |
| `constant` | for a preference, c; else 0 |
| `inputs.columns` | `{name, sources, fill, values, kind, unit, blanks, span}`, in order |
| `inputs.indices` | for svmlight files, each feature's index, with `columns` empty; else null |
| `inputs.file_width` | the training file's number of columns if it had no header; else null |
| `inputs.id` | the column that `predict` repeats beside the scores, or null |

An item's features x give its output h:

1. z = (x - center) / scale.
2. Where |z| > limit, z becomes sign(z)·(limit + ln(1 + |z| - limit)).
3. h = `z·weights[0]`. For each later layer k, h becomes `max(h + biases[k - 1], 0)·weights[k]`.
4. If there is a `skip`, z·skip is added to h. With `unit_length`, h is then divided by its
   Euclidean length, unless that is 0.

h is a ranker's score, or a metric's coordinates. A preference's log-odds are
h(first) - h(second) + c.

A column's `sources` names the file's column, or those of a preference's two options. With `values`
and no `kind`, it gives a 0/1 feature for each value. Otherwise it is one feature, in which `fill`
replaces a missing cell or one of the words in `blanks`, and which is held within any `span`:

| `kind` | Feature |
|---|---|
| null | the number |
| `amount` | the number without its `unit`, divided by 100 for "%". Another unit is an error |
| `date` | days since 1970 in UTC. `unit` may be "day-first" or "month-first" |
| `ordered` | the cell's place in `values`, from 0 |
| `blank` | 1 where the cell is missing, and else 0 |

Columns' names and values are compared, and `values` stored, after normalising: Unicode NFKC, no
outer spaces, case folded, `_` for each run of spaces and underscores, and whole numbers without a
"+" or a ".0", ".00", ",0" or ",00".

### Ratings

| Key | Value |
|---|---|
| `names`, `ratings` | the items, in Unicode NFC, and their ratings in log-odds |
| `advantage` | the log-odds that one unit of advantage a adds |
| `groups` | a number for each name, equal where a chain of votes links the items |
| `covariates` | each one's `name`, `effect` and `columns` |
| `inputs.first`, `.second` | the names' columns; in a file with neither, "first" and "second" |
| `inputs.home` | true: a is 1 except on neutral ground. False: 0. Null: from a column, or else 0 |
| `inputs.advantage` | that column, of numbers or of H, A and N for 1, -1 and 0 |
| `inputs.neutral` | the column that is true on neutral ground |
| `inputs.id` | the column that `predict` repeats |
| `inputs.merge_alike` | whether items' names are normalised |

A null `advantage`, `neutral` or `id` in `inputs` means a column of that name, which a file may
lack. Items' names are normalised as above, with "-" for en and em dashes, and without quotation
marks and apostrophes. Runs of `_`, ".", "," and "-" go too, except between digits, and a "-" at
either end.

The log-odds are `rating[first] - rating[second] + advantage·a + Σ effect·z`. A covariate's z is its
one column, or (first - second)/(first + second) of two, and 0 without them. For an unknown name,
and between two groups, the gap of the ratings is taken as 0, and `predict` gives no chance.
"""

from pacpair.io._saved import SavedModel, load_model, save_model
from pacpair.io._saved import parse_model as parse_model
from pacpair.io._saved import ratings_json as ratings_json
from pacpair.io._saved import score_table as score_table
from pacpair.io._saved import scorer_json as scorer_json

__all__ = ["SavedModel", "load_model", "save_model"]
