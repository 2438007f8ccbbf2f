"""What past calls and runs show: diagnoses, suggestions and replays."""
