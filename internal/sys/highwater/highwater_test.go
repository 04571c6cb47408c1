package highwater

import (
	"runtime"
	"testing"

	"github.com/headroom-go/headroom/internal/size"
	"github.com/headroom-go/headroom/internal/sys/offheap"
)

func TestThePeakOutlastsTheMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux keeps the mark")
	}
	region, err := offheap.Alloc(64 * size.MiB)
	if err != nil {
		t.Fatal(err)
	}
	clear(region.Bytes())
	if err := region.Free(); err != nil {
		t.Fatal(err)
	}
	if m := Read(); m.Now == 0 || m.Peak < m.Now+48*size.MiB {
		t.Errorf("%+v", m)
	}
}

func TestAStatusWithoutBothSizesGivesNoMark(t *testing.T) {
	for status, want := range map[string]Mark{
		"Name:\tp\nVmHWM:\t    2048 kB\nVmRSS:\t    1024 kB\n": {Peak: 2 * size.MiB, Now: size.MiB},
		"Name:\tVmHWM: 9 kB\nVmRSS:\t    1024 kB\n":            {},
		"Name:\tp\nVmHWM:\t    2048 kB\n":                      {},
		"":                                                     {},
	} {
		if got := parse(status); got != want {
			t.Errorf("%q gives %+v", status, got)
		}
	}
}
