"""The core made durable: the store, the commit loop, and the Ray actor that hosts them."""
