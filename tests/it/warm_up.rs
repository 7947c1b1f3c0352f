//! What happens between the warm-up and the measured requests.
