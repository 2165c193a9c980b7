"""Which part of the documents did a chat model's answer come from?"""
