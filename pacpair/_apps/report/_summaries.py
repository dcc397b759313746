"""Each command's summary, as its result's docstring describes it. Reports are made from these.

A summary is a plain dict, as JSON would give it back: a figure that is not known is None.
"""

from typing import TYPE_CHECKING, TypedDict, final

if TYPE_CHECKING:
    from pacpair.theory import Certificate

Unbounded = float | str  # a number that may be "inf" or "-inf", which `float` reads
Measures = dict[str, float]  # of a model, on held-out rows


class Header(TypedDict):
    """`result` is one sentence, and `seed` is None if nothing is random."""

    pacpair: str
    command: str
    seed: int | None
    result: str
    warnings: list[str]


class Reading(TypedDict):
    """`columns` is None for svmlight files."""

    files: list[str]
    rows: int
    columns: list[str] | None
    notes: list[str]


class Trained(Header):
    """`validation` has each candidate's settings and its `score`."""

    nu: Unbounded
    penalty: float
    validation: list[dict[str, Unbounded | None]]
    model_sha256: str


class Bound(TypedDict):
    estimate: float
    bound: float
    delta: float
    effective_size: float
    assumption: str


def as_bound(certificate: "Certificate") -> Bound:
    return Bound(**{key: getattr(certificate, key) for key in Bound.__annotations__})


# fit


class FitReading(Reading):
    label: str | None
    group: str | None
    id: str | None
    cluster: str | None
    time: str | None
    unit: str


class Coefficient(TypedDict):
    name: str
    estimate: float
    standard_error: float | None


class Rival(TypedDict):
    """The best uniform model if q was chosen, and the best with q if not."""

    nu: Unbounded
    penalty: float
    network_share: float
    training_rows: int
    held_out: Measures


class FitSummary(Trained):
    """`no_certificate` is the reason, if `certificate` is None."""

    read: FitReading
    task: str
    features: int
    hidden: list[int]
    network_share: float
    coefficients: list[Coefficient] | None
    training_rows: int
    held_out_rows: int
    held_out: Measures | None
    rival: Rival | None
    certificate: Bound | None
    no_certificate: str | None


# rate


class RateReading(Reading):
    """The roles that reports mention. Every other role's column is there too."""

    voter: str | None
    cluster: str | None
    ranking: str | None
    by: str | None


class CovariateEffect(TypedDict):
    covariate: str
    effect: float
    lower: Unbounded
    upper: Unbounded


class Judge(TypedDict):
    """A voter who cast most of the votes. `agreement` is with `compared` votes of the others."""

    voter: str
    share: float
    leaders: list[str]
    agreement: float | None
    compared: float


class RateSummary(Trained):
    """`blocs` are the rows of `Leaderboard.blocs_`."""

    read: RateReading
    items: int
    votes: float
    scale: str
    advantage: float | None
    effects: list[CovariateEffect]
    half_life: Unbounded
    blocs: list[dict[str, object]]
    repaired: bool
    voters: int | None
    clusters: int | None
    judges: list[Judge]
    cycles: list[list[str]]


# audit


class AuditReading(Reading):
    label: str | None
    group: str | None
    id: str | None
    cluster: str | None
    score: list[str]


class Bias(TypedDict):
    """The share of the decided `pairs` that one side wins, with its 95% interval."""

    share: float
    lower: float
    upper: float
    pairs: int
    share_of_kept: float | None


class AuditSummary(Header):
    """`flagged_rows` leaves out the held-out ones, and `conflicts` counts the sets of each kind."""

    read: AuditReading
    task: str
    evidence: str
    audited_rows: int
    flagged_rows: int
    held_out_rows: int
    flagged_held_out_rows: int
    threshold: float
    auc: float
    is_weak: bool
    accuracy_on_new_prompts: float | None
    conflicts: dict[str, int]
    flagged_voters: int | None
    empty_replies: int | None
    identical_replies: int | None
    biases: dict[str, Bias]
    exports: list[str]


# certify


class CertifyReading(TypedDict):
    files: list[str]
    rows: int
    label: str | None
    group: str | None
    cluster: str | None
    best: str | None
    unit: str
    notes: list[str]


class Skipped(TypedDict):
    no_label: int
    no_score: dict[str, int]


@final
class ScoreBound(Bound):
    """`lower` is None if the claim has one side."""

    lower: float | None


@final
class Comparison(TypedDict):
    """By how much the second model is the better. `better` is a column, if that is shown."""

    estimate: float
    lower: float
    upper: float
    delta: float
    effective_size: float
    assumption: str
    better: str | None


class Asymptotic(TypedDict):
    lower: float
    upper: float
    is_guarantee: bool


class CertifySummary(TypedDict):
    """It has either `errors` or `means`, and either a `certificate` or a `difference`."""

    pacpair: str
    command: str
    result: str
    warnings: list[str]
    read: CertifyReading
    rows: int
    skipped: Skipped
    measure: str
    errors: dict[str, float] | None
    means: dict[str, float] | None
    certificate: ScoreBound | None
    difference: Comparison | None
    asymptotic: Asymptotic | None
