//! Model providers: requests, streams and retries.
