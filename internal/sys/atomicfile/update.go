package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/headroom-go/headroom/internal/text"
)

const (
	// longestTurn is how long a writer waits for one other, before it takes that one to be stopped or dead.
	longestTurn = 250 * time.Millisecond
	// A writer that waits looks again after a pause, which doubles from the first of these to the second.
	// With shorter pauses, a few hundred that wait would leave no CPU for the one whose turn it is.
	firstPause, longestPause = time.Millisecond, longestTurn
)

// errTurnLost means that another writer has removed the draft.
var errTurnLost = errors.New("another writer took the turn")

// Update replaces path, which must be a result of [Target], with what change returns, or leaves it alone if that is
// nil. No other Update of path ends between change's reading of the file and the replacement.
//
// Writers take turns without a lock, which a stopped process would keep. The turn belongs to the writer whose
// draft is alone in the folder NAME.update, and ends when the draft is renamed to NAME. A writer that takes too
// long has its draft removed by the next. Its rename then fails, and Update calls change again.
//
// Update does not wait for the disk, since every other writer would wait too. Call [Sync] after it.
func Update(path string, change func() ([]byte, error)) error {
	// The patience doubles, or writers that are all slow would take the turn from each other for ever.
	for patience := longestTurn; ; patience *= 2 {
		err := updateOnce(path, patience, change)
		if err == nil {
			return nil
		}
		if !errors.Is(err, errTurnLost) {
			return fmt.Errorf("update %s: %w", text.Show(path), err)
		}
	}
}

// Sync returns once path's content would survive a crash of the machine.
func Sync(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

func updateOnce(path string, patience time.Duration, change func() ([]byte, error)) error {
	draft, err := awaitTurn(filepath.Join(path+".update", "draft"), patience)
	if err != nil {
		return err
	}
	defer discard(draft)
	data, err := change()
	if err != nil || data == nil {
		return err
	}
	err = fill(draft, data)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return errTurnLost
	}
	return err
}

// awaitTurn returns the name of an empty draft that was the only one after it had been created.
// Of two writers that create theirs at once, at least one sees the other's.
func awaitTurn(stem string, patience time.Duration) (draft string, err error) {
	var seen map[string]string
	var since time.Time
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		drafts, err := listNamed(stem, tempSuffix)
		if err != nil {
			return "", err
		}
		switch {
		case len(drafts) == 0:
			if draft, err := tryTurn(stem); !errors.Is(err, errTurnLost) {
				return draft, err
			}
		case !maps.Equal(drafts, seen):
			seen = drafts
			since = time.Now()
		case time.Since(since) >= patience:
			for _, name := range drafts {
				if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return "", err
				}
			}
		}
		time.Sleep(rand.N(pause))
	}
}

func tryTurn(stem string) (draft string, err error) {
	if err := os.Mkdir(filepath.Dir(stem), 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	id := newID()
	draft = stem + "." + id + "." + tempSuffix
	err = os.WriteFile(draft, nil, 0o666)
	if errors.Is(err, fs.ErrNotExist) {
		return "", errTurnLost // the last writer has just removed the folder
	}
	if err != nil {
		return "", err
	}
	drafts, err := listNamed(stem, tempSuffix)
	if err == nil && (len(drafts) != 1 || drafts[id] == "") {
		err = errTurnLost
	}
	if err != nil {
		discard(draft)
		return "", err
	}
	return draft, nil
}

// fill writes a draft, but never creates it: one that was removed must stay so.
func fill(draft string, data []byte) error {
	f, err := os.OpenFile(draft, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// discard removes a draft if it is still there, and its folder unless another writer has come.
func discard(draft string) {
	os.Remove(draft)
	os.Remove(filepath.Dir(draft))
}
