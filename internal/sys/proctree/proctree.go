// Package proctree measures the processes that descend from one.
package proctree

// Children returns the resident memory of all that descends from this process, less mapped files.
// A process that has gone meanwhile counts as nothing.
func Children() int64 { return children() }
