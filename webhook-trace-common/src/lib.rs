//! Shared by the kernel programs and the agent.
#![no_std]
