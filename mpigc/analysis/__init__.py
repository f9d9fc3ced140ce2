"""What a job or a run can tell without training."""
