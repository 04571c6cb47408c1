package main

import (
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/headroom-go/headroom/admit"
)

// A request asks for one job.
type request struct {
	ID      string `json:"id"`
	Circuit string `json:"circuit"`
	Secret  string `json:"secret"`
	Tenant  string `json:"tenant,omitempty"`

	deadline time.Time // zero for none
}

// job is what Headroom is told of the request.
func (r request) job(c circuit) admit.Job {
	return admit.Job{ID: r.ID, Circuit: c.id, Tenant: r.Tenant, Deadline: r.deadline}
}

// settings are what the flags say of a prover.
type settings struct {
	admit.Config
	keyURL   *url.URL // nil unless keys are downloaded
	trace    string
	children bool
}

// A prover makes proofs as Headroom admits them.
type prover struct {
	*admit.Controller
	keys  *admit.Loader[keys]
	trace io.Closer // nil unless it records
	// childKeys is the folder from which child processes load their keys. It is empty if this process proves.
	childKeys string
}

func openProver(s settings) (p prover, err error) {
	p.keys = &admit.Loader[keys]{Load: loadKeys}
	if s.keyURL != nil {
		p.keys.Fetch = s.fetchKeys
	}
	if s.children {
		p.childKeys = filepath.Clean(s.ParamCache)
	}
	options := []admit.Option{admit.WithSRSLoader(p.keys)}
	if s.trace != "" {
		f, err := os.Create(s.trace)
		if err != nil {
			return p, err
		}
		p.trace, options = f, append(options, admit.WithTrace(f))
	}
	p.Controller, err = admit.Open(s.Config, options...)
	return p, err
}

// register tells Headroom of the circuit that a request names. Doing so again is harmless.
func (p prover) register(name string) (circuit, error) {
	c, err := findCircuit(name)
	if err != nil {
		return c, err
	}
	spec := admit.Circuit{SRSFile: c.keyFile(), WorkingSet: admit.Auto, Partitions: c.partitions, Priority: c.priority}
	if p.childKeys != "" {
		spec.SRSFile = "" // a child's key is part of its working set
	}
	return c, p.AddCircuit(c.id, spec)
}

// prove returns a verified proof for each partition of the job. It calls admitted, unless that is nil, as each starts.
func (p prover) prove(ctx context.Context, req request, admitted func()) ([]proof, error) {
	c, err := p.register(req.Circuit)
	if err != nil {
		return nil, err
	}
	if p.childKeys != "" {
		return p.proveInChildren(ctx, c, req)
	}
	proofs := make([]proof, c.partitions)
	return proofs, p.Run(ctx, req.job(c), func(_ context.Context, g *admit.Grant) (err error) {
		if admitted != nil {
			admitted()
		}
		// All of gnark's work is on the CPU and it frees nothing early, so the grant stays in its first phase.
		k, _ := p.keys.From(g)
		proofs[g.Partition()], err = k.prove(c.assign(req.Secret, g.Partition()))
		return err
	})
}

func (p prover) Close() error {
	err := p.Controller.Close()
	if p.trace != nil {
		err = errors.Join(err, p.trace.Close())
	}
	return err
}
