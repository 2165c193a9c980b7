"""What the text tasks share: units, documents and Hugging Face models."""
