"""What reserver tells people: metrics, Events, logs and health."""
