// Package waiting lets the caller of a blocking call learn that the call must wait. The bindings need that
// to make a request without blocking: they return once it has either its answer or its place in the queue.
package waiting

import "context"

type key struct{}

// Watch returns a context under which a call that must wait first runs begun.
func Watch(ctx context.Context, begun func()) context.Context {
	return context.WithValue(ctx, key{}, begun)
}

// Begin is for a call that has its place in a queue and no answer yet. It must hold no lock.
func Begin(ctx context.Context) {
	if begun, ok := ctx.Value(key{}).(func()); ok {
		begun()
	}
}
