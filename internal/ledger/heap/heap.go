// Package heap is container/heap for values that must be found again: each carries a [Node], so
// moving or removing it needs no search and allocates nothing.
package heap

import (
	"container/heap"
	"iter"
)

// A Node is a value's place in at most one heap. The zero Node is in none.
type Node[T any] struct {
	value T
	key   int64
	tie   int64 // orders equal keys
	heap  *Heap[T]
	index int
}

// A Heap orders values by key, smallest first. The zero Heap is empty.
type Heap[T any] struct{ nodes nodes[T] }

// Len counts the values.
func (h *Heap[T]) Len() int { return len(h.nodes) }

// Min returns the value with the smallest key, or the zero T.
func (h *Heap[T]) Min() (value T) {
	if len(h.nodes) > 0 {
		value = h.nodes[0].value
	}
	return value
}

// Put files value under key, taking n from wherever it was.
func (h *Heap[T]) Put(n *Node[T], value T, key int64) { h.PutPair(n, value, key, 0) }

// PutPair is Put with a second key, which orders the values whose first keys are equal.
func (h *Heap[T]) PutPair(n *Node[T], value T, key, tie int64) {
	if n.heap != h {
		n.Remove()
		n.value = value
		n.key = key
		n.tie = tie
		n.heap = h
		heap.Push(&h.nodes, n)
	} else if n.key != key || n.tie != tie {
		n.key = key
		n.tie = tie
		heap.Fix(&h.nodes, n.index)
	}
}

// Has reports whether n is in h.
func (h *Heap[T]) Has(n *Node[T]) bool { return n.heap == h }

// Filed reports whether n is in any heap.
func (n *Node[T]) Filed() bool { return n.heap != nil }

// Remove takes n out of its heap, if it is in one.
func (n *Node[T]) Remove() {
	if n.heap != nil {
		n.remove() // apart, so that the common case is inlined
	}
}

func (n *Node[T]) remove() {
	heap.Remove(&n.heap.nodes, n.index)
	n.heap = nil
}

// Values returns a copy of the values, in no order.
func (h *Heap[T]) Values() []T {
	values := make([]T, len(h.nodes))
	for i, n := range h.nodes {
		values[i] = n.value
	}
	return values
}

// All yields the values, in no order. The heap must not change meanwhile.
func (h *Heap[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, n := range h.nodes {
			if !yield(n.value) {
				return
			}
		}
	}
}

// Ascending yields the values in order. It costs by how many are yielded, not by how many there are.
func (h *Heap[T]) Ascending() iter.Seq[T] {
	return func(yield func(T) bool) {
		var frontier Heap[int]
		visit := func(i int) {
			if i < len(h.nodes) {
				frontier.PutPair(new(Node[int]), i, h.nodes[i].key, h.nodes[i].tie)
			}
		}
		for visit(0); frontier.Len() > 0; {
			i := frontier.Min()
			frontier.nodes[0].Remove()
			if !yield(h.nodes[i].value) {
				return
			}
			visit(2*i + 1)
			visit(2*i + 2)
		}
	}
}

type nodes[T any] []*Node[T]

func (s *nodes[T]) Len() int { return len(*s) }

func (s *nodes[T]) Less(i, j int) bool {
	a, b := (*s)[i], (*s)[j]
	return a.key < b.key || a.key == b.key && a.tie < b.tie
}

func (s *nodes[T]) Swap(i, j int) {
	all := *s
	all[i], all[j] = all[j], all[i]
	all[i].index, all[j].index = i, j
}

func (s *nodes[T]) Push(v any) {
	n := v.(*Node[T])
	n.index = len(*s)
	*s = append(*s, n)
}

func (s *nodes[T]) Pop() any {
	last := len(*s) - 1
	(*s)[last] = nil
	*s = (*s)[:last]
	return nil
}
