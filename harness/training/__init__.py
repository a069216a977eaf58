"""From rewarded episodes to an optimizer step."""
