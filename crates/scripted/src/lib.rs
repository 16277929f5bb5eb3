//! A scripted model and a tool server, for the demo and the tests.
