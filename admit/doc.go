// Package admit decides when each partition of a proof may start.
//
// A [Job] is one proof, of one or more partitions that run by themselves. The jobs of a [Circuit] share
// its SRS (the proving key) and, if it has one, its PCE (constraint matrices that speed up synthesis).
//
// A [Controller] keeps one budget for everything large: each circuit's SRS and PCE, and every
// running partition's working set. Give it every job as it arrives. [Controller.Run] calls a
// function once for each partition, as soon as there is room for it, with a [Grant] of all that the
// partition needs: its bytes, a synthesis slot, the loaded SRS and, where it pays, the PCE.
//
// Circuits come from the [Config] or from [Controller.AddCircuit]. A working set of [Auto] is
// measured, and a [Loader] reads keys in a format of your own.
//
// A grant goes through up to three phases, and each gives something back:
//
//	Synthesized    the synthesis slot
//	ProveStarted   the early part of the working set
//	Release        the rest, and the pins on the SRS and PCE
//
// A partition ends once. Under Run, the function's result says how; a grant from
// [Controller.Submit] ends with Release, or with [Grant.Fail] if its work went wrong.
//
// [Grant.GPU] waits for a turn on a GPU, and [Grant.Exec] runs and measures a child process. A partition
// of a [Job.Preemptible] job may be stopped when its memory is needed, and is then run again.
//
// An SRS or PCE is loaded when a job first needs it, and stays until its room is needed. Waiting
// jobs hold nothing, so any mix of jobs finishes. A job that could never fit is refused at once with
// an error that wraps [budget.ErrTooLarge].
//
// Everything is safe for concurrent use.
package admit
