"""Every tuned constant of the estimators, with the reason for it.

Their evidence is in docs/accuracy.md and docs/leaderboard.md, whose data they were also chosen on.
Limits on memory and block sizes change no answer in kind, and stay with the code that they bound.
"""

import math

# Validation.
HOLDOUT = 0.25  # the share that `fit` tests on, and that `audit` must therefore leave alone
FOLDS = 4
CLEAR_LEAD = 1.0  # standard errors by which a candidate must lead the textbook's choice
MOST_VALIDATED = 2**17  # rows that choose the settings and train the folds' networks

# Scaling.
CLIP = 5.0  # typical deviations; a larger one adds no more to a column's spread
LEAST_SPREAD = 0.25  # typical deviations; it keeps a rare feature from being blown up
TAIL = 3.0  # spreads, beyond which a compressed feature grows only logarithmically
FARTHEST = 1e3  # the same for any other, so that one absurd value overflows nothing
WIDE = 64  # features, past which they may well share a unit, as embeddings do
OPENING = 256  # the rows of a stream that fix its scaling

# Linear scorers. The penalties run from a mere difference of means to nearly collinear features.
PENALTIES = (100.0, 10.0, 1.0, 0.2, 0.04, 8e-3, 1e-3, 1e-4, 1e-5, 1e-6)
UNVALIDATED_PENALTY = 0.01
TEXTBOOK_RIDGE = 0.25  # beside the total loss of choices: a prior of 2 log-odds per spread
MATERIAL = 2e-3  # nats per choice; no smaller gain is worth leaving the textbook's weights for
NUS = (math.inf, 2.0, 1.0)
STRONGEST_WITH_Q = 0.2  # under a stronger penalty the margins are too small for q to go by
PARTNERS = 6  # that each row is listed with; the fit's noise is then the rows', not the pairs'
FEWEST_PAIRS = 2**13
# Caps on the pairs that a large set's linear fit lists, in each fold and in the final solve. They
# grow with the features, since the error of a fit goes with features / pairs.
FOLD_PAIRS_PER_FEATURE, FEWEST_FOLD_PAIRS = 2**10, 2**15
FINAL_PAIRS_PER_FEATURE, FEWEST_FINAL_PAIRS = 2**14, 2**19

# Every scorer that takes stochastic steps.
NETWORK_NUS = (math.inf, 1.0)  # each one costs a network for every fold
BATCH = 128  # rows, or pairs where rows are in groups
ROWS_PER_STEP, STEPS = 128, (16, 256)  # an epoch is about one pass, within these bounds
MEMORY = 0.6  # of the moving average over the epochs' models
PATIENCE = 5  # epochs
STALLED = 2e-4  # a gain of validation score, within that patience, at which training stops
UNCONVERGED = 5e-3  # a gain at which it warns, if the epochs have run out

# An MLP of given widths. Adam moves every weight at once, so a step is over a typical row's length.
MLP_STEP, LINEAR_STEP = 0.03, 0.2
MLP_PENALTIES = (1e-3, 1e-2)

# The network for tables.
RAMPS = (6, 24, 48, 96)  # for each feature: the first, unless its held-out residuals ask for more
RAMP_LEAD = 3.0  # standard errors by which they must, since every feature is tried
BIN_PRIOR = 4.0  # rows without a residual, added to each bin in that trial
EDGE = 0.005  # the share of the rows beyond each outer knot, so that outliers place none
HIDDEN = (48, 48)
DROPOUT = 0.2
STEP_SIZE = 0.004
INIT = 0.3  # of the usual first weights; from small ones, features of noise stay out for longer
GROUP_LASSO = 0.5  # over √rows, which is how the gradient of a feature of noise shrinks
SKIP_LASSO = 0.3  # of that, on the skip, so that additive effects are learned first

# Metrics.
NEIGHBOURS = 30  # that each row is paired with
VALIDATION_NEIGHBOURS = 5  # that score a held-out row
ENOUGH_HELD = 4000  # rows, after which a further fold tells little
SMALL_CLASS = 5  # rows in a fold or sample, below which classes are kept whole
THRESHOLD = 4.0  # the squared distance at which a typical neighbour starts

# A linear metric.
METRIC_NUS, METRIC_PENALTIES = (math.inf, 2.0), (0.1, 0.02, 0.5, 100.0)  # the last keeps the start
EPOCHS_PER_SEARCH = 4  # for neighbours
METRIC_STEPS, METRIC_BATCH, METRIC_STEP = 8, 256, 0.1

# A metric with hidden layers, after the study in experiments/wrong_labels.
HEAD_STEPS = (32, 256)  # an epoch is about one pass, within these bounds
HEAD_STEP, HEAD_B2, HEAD_DECAY = 0.02, 0.95, 0.15  # of AdamW
TEMPERATURE = 0.12  # of InfoNCE
HEAD_NUS = (0.5, math.inf)  # the first is kept unless the second clearly leads
# The length of the inputs' noise, over the distance to a nearest neighbour. The first suits
# embeddings and wrong labels, and the second classes that only a few features tell apart.
HEAD_NOISES = (0.7, 0.2)
FEWEST_ON_SPHERE = 16  # components; a circle cannot keep a grid of 25 classes apart
TAIL_WEIGHT = 0.3  # with fewer, the similarity is -0.3·ln(1 + d²): a far class-mate pulls little
LIKE_SPREAD = 3.0  # the widest feature over nearly the narrowest, in what passes for an embedding
HEAD_FOLDS = 2  # the choices that matter lead by far more than their noise
SHARES_OF_TRAINING = (1.0, 0.3, 0.1, 0.03, 0.0)  # of the way from the first weights to the last
HEAD_LEAD = 2.0  # standard errors, to leave the first of any of these: wrong labels hide the loss

# Leaderboards.
LEAST_DISPERSION = 0.25  # votes that are all ties or exact chances keep intervals of some width
DISPERSION_PRIOR = 1.0  # the variance of four decided votes; without it one tie halves an interval
LEVEL_VARIANCE = 4.0  # of a rating without votes; football's ratings have a variance of about 3
POOLED_CLUSTERS = 4.0  # that an item's own clusters are weighed against, or few would mislead
CYCLE_LEVEL = 0.01  # at most this share of the boards that fit the model are said not to
CYCLE_CAUTION = 0.9  # the confidence of the bound on how far the votes of a cluster agree

# Opponents' win rates correlate by .44 to .7 in Swiss rounds and Elo matchmaking, by .2 to .3 in
# football, by at most 0 where skill sets the pairings closely, and by up to .6 where loosely.
PAIRED_BY_RESULTS, PAIRING_ERRORS = 0.35, 2.5  # the second is for small boards
UNEXPLAINED_LUCK = 0.8  # mostly .2 to .7 where results set the pairings, and over 1 if skill does
RIDGE_DOUBT = 0.5  # nats from the best evidence, within which the weakest ridge is taken

POSITION_LEVEL = 0.001  # where the order is fixed, a term that is not needed costs much accuracy
WINNER_FIRST = 0.9  # the share of wins for one side at which the outcome may have set the order
SURELY_WINNER_FIRST = 0.99  # an advantage would have to be 4.6 in log-odds
POSITION_ERROR = 0.5  # the standard error past which the votes cannot tell an advantage
POSITION_REACH = 2.0  # along a chain of pairs, an advantage adds up and passes for the ratings

# The last 30% of the votes choose the half-life. With 50%, simulated drift was covered no better.
FORECAST_SHARE, FORECAST_PERIODS = 0.3, 10
DRIFT_ERRORS = 2.0  # standard errors by which fading must win; at 1, steady ratings could fade
JUMPING_ITEMS = 0.06  # the prior odds that an item has jumped; it widens steady ones by 6%

# Nats by which bad voters must explain the votes better. Untouched LLMFAO reaches 6, where acting
# on them takes Kendall's tau to the plain fit down to about .92.
VOTER_EVIDENCE = 10.0
VOTER_DOUBT = 0.5  # a voter who is more likely careful than not keeps their whole weight
VOTER_SPREAD = 0.5  # of honest slopes and biases; at 0.3, eight of LLMFAO's voters look bad
CROWD = 10  # voters; fewer are pooled unless their tastes clearly differ
TASTE_ERRORS = 2.0  # standard errors by which they must
JUDGE_ERRORS = 5.0  # and where most of the votes would lose their weight for it
CROWD_VOTES = 20  # for each item, with which a rating is known to about ±1
USUAL_TASTE = 0.05  # the correlation that this test is keenest for: tastes of sd about 0.5

# With these, blocs of 20% on LLMFAO meet the rates of detection and false alarm in the docs.
TIE_PRIOR = 4.0  # votes at everyone's rate of ties, added to each voter's own
BLOC_FORCE = 0.98  # the chance that a member's vote on the item is forced
BLOC_EVIDENCE = 1.0  # nats, beyond the ln(2·items) that pays for the search

# The audit. Its evidence is in docs/audit.md.
LINK_RIDGE = 0.25  # beside the total loss; it keeps the chances of separable labels finite
SLIPS = 0.01  # the rate that any file is taken to have, so that a lone blatant mistake is flagged
RARITY = 2.0  # slips hit a label at most this many times as often as its share of the rows
MOST_RANDOM = 0.5  # if more of the labels seem drawn at random, it is the model that is weak
SUREST, RATE_LEVEL = 0.25, 0.99  # the share of the rows that bound the rate, and the confidence
NOISE_EVIDENCE = 2.5  # nats by which a higher rate must explain the labels better than luck does
EVIDENCE_PER_RATE = 20.0  # the same for a high rate, at which a false alarm flags many rows
STRAYS, GAP = 0.05, 1 / 3  # classes lie apart if all but so many rows lead by so much of the median
FEWEST_MISSES = 2.5  # unexpected labels, from which such classes give a rate
FLAG = 0.5  # the suspicion above which a row is flagged: its label is more likely wrong than right
WEAK = 0.75  # an AUC below which a lack of flags says little
ORDER_LEVEL = 0.01  # the chance that many numbered classes pass for a quantity
TREES, LEAF, TREE_ROWS = 200, 3, 8000
LANDMARKS, KERNEL_WIDTH = 600, 0.5  # of the kernel; the second is over the number of features
SIMILAR = 10  # rows, that speak for an embedded row and that a reason cites
VOTE_FLOOR = 0.03  # added to each share of a vote before its logarithm
CHANCE_FLOOR = 1e-9  # the same for the chances that embeddings give, whose tails do tell
MOST_SHARPNESS = 50.0  # nats for a unit of cosine with a centroid, at most
LOW_RATE = 0.04  # of wrong labels; in embeddings, the luck of a subgroup passed for up to .025
UNEVEN_ERRORS = 0.02  # nats a row, by which a pattern of errors must lead; luck gave up to .01
TEXT_RIDGES = (30.0, 10.0, 3.0, 1.0)  # of the words and the encoder's vectors, by validation
VECTOR_SCALE = 0.5  # of those vectors beside the words; more of them learns the prompts by heart
STYLE_RIDGE = 100.0  # a dozen prompts would otherwise teach it their own habits
REPLY_RIDGE = 3.0  # of each reply's own effect, and of the words beside it
REPLY_SHARPNESS = 2.0  # those ridges and wrong labels about halve the margins
LABEL_ODDS = math.log(4)  # for the second fit, one label in five is taken to be wrong
