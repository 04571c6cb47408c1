// Package realmem holds the tests and benchmarks that ask the kernel how much memory and
// CPU a controller's process really used. Each case runs in a child process, on Linux.
package realmem
