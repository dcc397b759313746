"""The work behind the estimators, the workflows and the commands. Nothing here is public."""
