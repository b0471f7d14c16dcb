"""Traffic and faults against real processes, judged from outside: python -m benchmarks.chaos"""
