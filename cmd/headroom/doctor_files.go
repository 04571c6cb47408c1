package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/engine"
	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/binfile"
	"github.com/headroom-go/headroom/internal/sys/timeout"
	"github.com/headroom-go/headroom/internal/text"
	"github.com/headroom-go/headroom/pce"
	"github.com/headroom-go/headroom/srs"
)

// inspectTimeout allows for a few seeks on a disk that must spin up first.
const inspectTimeout = 20 * time.Second

// The values of fileDiagnosis.State.
const (
	stateNone       = "none"
	stateMissing    = "missing"
	statePresent    = "present"
	stateDamaged    = "damaged"
	stateUnreadable = "unreadable"
	stateUnchecked  = "unchecked" // in a format that a daemon's own loader may read
)

type fileDiagnosis struct {
	Path    string `json:"path"`
	Present bool   `json:"present"`
	Bytes   int64  `json:"bytes"`
	State   string `json:"state"`
	Detail  string `json:"detail,omitempty"`
}

func (f fileDiagnosis) String() string {
	if f.State == stateNone {
		return f.State
	}
	return size.Format(f.Bytes) + " " + f.State
}

// anyFormat stands in for a daemon's loaders, which doctor cannot know, so that the controller
// sizes every file and leaves judging it to diagnoseFile.
var anyFormat = &admit.Loader[struct{}]{
	Load: func(context.Context, admit.File) (struct{}, error) { return struct{}{}, errors.ErrUnsupported },
}

// fileKinds is what each [engine.Kind] should be.
var fileKinds = [...]*binfile.Kind{engine.SRS: binfile.Groth16, engine.PCE: binfile.PCE}

var errFolder = errors.New("a folder")

// diagnoseFile checks the structure of a file that should be of the kind want if its circuit is built in.
func diagnoseFile(status admit.FileStatus, want *binfile.Kind, builtin bool) fileDiagnosis {
	f := fileDiagnosis{Path: status.Path, Present: status.Loadable, Bytes: status.Bytes, State: stateNone}
	if f.Path == "" {
		return f
	}
	keyOnly, err := timeout.File(f.Path, inspectTimeout, func() (bool, error) {
		if info, err := os.Stat(f.Path); err == nil && info.IsDir() && !builtin {
			return false, errFolder
		}
		if want == binfile.PCE {
			_, err := pce.Inspect(f.Path)
			return false, err
		}
		info, err := srs.Inspect(f.Path)
		return info.VerifyingKey, err
	})
	var content *binfile.ContentError
	refused := errors.As(err, &content)
	switch {
	case keyOnly && builtin:
		f.State, f.Detail = stateDamaged, text.Show(f.Path)+": only a verifying key: give the circuit's .params file as its srs_file"
	case keyOnly:
		f.leaveUnchecked("is only a verifying key")
	case errors.Is(err, errFolder):
		f.leaveUnchecked("is a folder")
	case err == nil:
		f.State = statePresent
	case errors.Is(err, fs.ErrNotExist):
		f.State = stateMissing
	case errors.Is(err, timeout.ErrStuck):
		f.State, f.Detail = stateUnreadable, binfile.Named(f.Path, err).Error()
	case !refused:
		f.State, f.Detail = stateUnreadable, err.Error()
	case builtin || f.damagedForAnyLoader(content.Seems, want):
		f.State, f.Detail = stateDamaged, err.Error()
	case content.Seems != nil && content.Seems != want:
		f.leaveUnchecked("seems to be " + content.Seems.Name)
	default:
		f.leaveUnchecked("is not in a format that Headroom reads, or not whole")
	}
	return f
}

func (f *fileDiagnosis) leaveUnchecked(why string) {
	f.State, f.Detail = stateUnchecked, fmt.Sprintf("%s %s: only a daemon with a loader of its own can check or use it", text.Show(f.Path), why)
}

// damagedForAnyLoader reports whether a refused file is junk, or claims the format that it breaks.
// Parameters claim theirs by their name too, since gnark's keys can begin with the same six points.
func (f fileDiagnosis) damagedForAnyLoader(seems, want *binfile.Kind) bool {
	if seems == want {
		return want == binfile.PCE || strings.EqualFold(filepath.Ext(f.Path), ".params")
	}
	return f.Bytes == 0 || seems != nil && seems.Junk
}
