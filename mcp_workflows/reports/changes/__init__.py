"""What a run changed. `model` says it once, and every view draws that."""
