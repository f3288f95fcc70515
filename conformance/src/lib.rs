//! Tests against real API servers, and against client-go as an oracle.
