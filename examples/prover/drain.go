package main

import (
	"errors"
	"net/http"
	"sync"
)

// A door admits requests until it is shut. It takes the place of closing the port,
// which would blind the status page and fail a liveness probe while the last proofs are made.
type door struct {
	mu     sync.Mutex
	isShut bool
	inside sync.WaitGroup
}

// guard has next answered with 503 once the door is shut.
func (d *door) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !d.enter() {
			w.Header().Set("Connection", "close") // so that a retry may reach another server
			refuse(w, http.StatusServiceUnavailable, errors.New("the prover is shutting down"))
			return
		}
		defer d.inside.Done()
		next(w, r)
	}
}

func (d *door) enter() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.isShut {
		d.inside.Add(1)
	}
	return !d.isShut
}

func (d *door) shut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isShut = true
}
