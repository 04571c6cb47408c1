package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/headroom-go/headroom/admit"
)

// A task is what a child is to prove. It goes by standard input, since any user can read a command line.
type task struct {
	request
	Partition int `json:"partition"`
}

// proveInChildren runs each partition in a process of its own, as Curio does. Each loads
// the key anew, but Headroom measures it exactly, and can stop it and run it again.
func (p prover) proveInChildren(ctx context.Context, c circuit, req request) ([]proof, error) {
	// An exit status would not tell a missing key from any other failure.
	if _, err := os.Stat(filepath.Join(p.childKeys, c.keyFile())); err != nil {
		return nil, err
	}
	proofs := make([]proof, c.partitions)
	job := req.job(c)
	job.Preemptible = true
	return proofs, p.Run(ctx, job, func(ctx context.Context, g *admit.Grant) error {
		in, err := json.Marshal(task{req, g.Partition()})
		if err != nil {
			return err
		}
		var out, complaint bytes.Buffer
		cmd := child(ctx, "partition", "-keys", p.childKeys)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(in), &out, &complaint
		if err := g.Exec(ctx, cmd); err != nil {
			return fmt.Errorf("the child: %w: %.500q", err, bytes.TrimSpace(complaint.Bytes()))
		}
		return json.Unmarshal(out.Bytes(), &proofs[g.Partition()])
	})
}

// provePartition is the child's side: it reads a task, and writes its proof once that has verified.
func provePartition(ctx context.Context, dir string, in io.Reader, out io.Writer) error {
	var t task
	if err := json.NewDecoder(in).Decode(&t); err != nil {
		return fmt.Errorf("reading the task: %w", err)
	}
	c, err := findCircuit(t.Circuit)
	if err != nil {
		return err
	}
	k, err := loadKeys(ctx, admit.File{Circuit: c.id, Path: filepath.Join(dir, c.keyFile())})
	if err != nil {
		return err
	}
	made, err := k.prove(c.assign(t.Secret, t.Partition))
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(made)
}
