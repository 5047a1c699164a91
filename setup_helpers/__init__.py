"""Set-up behind the README commands. fastens never imports it."""
