package trace

const (
	MaxQueued = maxQueued
	MaxText   = maxText
)
