package engine

import "context"

// LoadContext returns the Job.Context of the job for which a load began, once. It may be nil.
func (e *Engine) LoadContext(c *Circuit, kind Kind) context.Context {
	defer e.Lock().Leave()
	return takeContext(&c.values[kind].context)
}

// FetchContext is LoadContext for a fetch.
func (e *Engine) FetchContext(c *Circuit, kind Kind) context.Context {
	defer e.Lock().Leave()
	return takeContext(&c.fetches[kind].context)
}

// takeContext empties kept, so that a circuit does not keep a request's values alive.
func takeContext(kept *context.Context) context.Context {
	ctx := *kept
	*kept = nil
	return ctx
}
