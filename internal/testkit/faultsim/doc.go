// Package faultsim holds only tests: a seeded simulation of the real engine and ledger in
// virtual time, under every fault that they are meant to survive.
//
// world_test.go, jobs_test.go and owners_test.go play the host, the daemon and its files, and keep an account of what is in
// memory. promises_test.go compares that account with the engine after every step; circuits_test.go,
// gpu_test.go, children_test.go and sizes_test.go do both for their subjects. When the faults stop,
// everything must finish. A failure prints the command that replays it.
package faultsim
