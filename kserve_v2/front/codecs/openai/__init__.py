"""The routes of OpenAI's API, and Cohere's rerank, for any model that does their task."""
