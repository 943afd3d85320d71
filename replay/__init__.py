"""The step record, and the channels that carry what workers make to the learner."""
