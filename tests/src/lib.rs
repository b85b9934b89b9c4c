//! The lab: a real Kubernetes cluster in namespaces, and the means to break its webhooks.
//!
//! A program that uses it starts with [`roles::play_if_asked`] and [`sandbox::enter`].

pub mod agent;
pub mod bpf;
pub mod cluster;
pub mod desk;
pub mod fault;
pub mod forwarder;
pub mod host;
pub mod programs;
pub mod relay;
pub mod roles;
pub mod sandbox;
pub mod scenario;
pub mod site;
pub mod socket_balancer;
pub mod terminal;
pub mod tiny_program;
pub mod wait;
pub mod workload;
