// Package admit decides when each partition of a proof may start.
//
// A [Controller] keeps one budget for everything large: each circuit's SRS and PCE, and every
// running partition's working set. Give it every job as it arrives. [Controller.Run] calls a
// function once for each partition, as soon as there is room for it, with a [Grant] of all that the
// partition needs: its bytes, a synthesis slot, the loaded SRS and, where it pays, the PCE.
//
// A grant goes through up to three phases, and each gives something back:
//
//	Synthesized    the synthesis slot
//	ProveStarted   the early part of the working set
//	Release        the rest, and the pins on the SRS and PCE
//
// An SRS or PCE is loaded when a job first needs it, and stays until its room is needed. Waiting
// jobs hold nothing, so any mix of jobs finishes. A job that could never fit is refused at once with
// an error that wraps [budget.ErrTooLarge].
//
// Everything is safe for concurrent use.
package admit
