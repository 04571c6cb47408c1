package admit

import "context"

// A load or a fetch serves every job that waits for it, so no job's context may end it.
// But it has the values of the first one's, so that it shows up under that request's span in a trace.

// Load implements [ledger.Owner].
func (r *resident) Load(ctx context.Context) {
	cc := r.file.cc
	r.Owner.Load(withValues(ctx, cc.c.engine.LoadContext(cc.Circuit, r.file.kind)))
}

// withValues returns ctx with the values of a job's context, which may be nil.
func withValues(ctx, job context.Context) context.Context {
	if job == nil {
		return ctx
	}
	return valuesContext{ctx, context.WithoutCancel(job)}
}

type valuesContext struct {
	context.Context
	values context.Context
}

func (c valuesContext) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}
