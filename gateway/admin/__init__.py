"""What an operator runs beside the gateway: checks, maintenance and evaluation."""
