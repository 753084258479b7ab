"""The columns that go with a row through training, beside its features."""

# Named so that no user's column is likely to clash.
LABEL, WEIGHT, SESSION, PART = "__lsplm_label", "__lsplm_weight", "__lsplm_session", "__lsplm_part"
USER, DRAW = "__lsplm_user", "__lsplm_draw"
IMPRESSIONS, WANTED = "__lsplm_impressions", "__lsplm_wanted"
DAY, NO_DAY = "__lsplm_day", -1  # its place in the window, which a row of a separate validation set lacks
# Values of PART. The rows for levelling are a second sample of those that `data.keep_negatives` left out.
TRAINING, STOPPING, PROMOTION, LEVELLING = range(4)
