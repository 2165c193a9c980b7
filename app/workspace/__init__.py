"""What the app keeps on disk. Nothing here imports Streamlit."""
