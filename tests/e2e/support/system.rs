//! What `vm pack` takes, with nothing that could boot.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::Sandbox;

impl Sandbox {
    /// Makes the headers of `boot/vmlinuz` and of `firmware`, and the folder `root` with the program `tell`.
    pub fn with_a_mock_system(&self) {
        for dir in ["boot", "lib/modules/6.12.1", "root/usr/bin"] {
            fs::create_dir_all(self.dir.join(dir)).unwrap();
        }
        let image = |fields: &[(usize, &[u8])]| {
            let mut image = vec![0; 4096];
            fields
                .iter()
                .for_each(|(at, bytes)| image[*at..][..bytes.len()].copy_from_slice(bytes));
            image
        };
        let pe: [(_, &[u8]); _] =
            [(0x3c, &[0x40]), (0x40, b"PE"), (0x58, &[0x0b, 2]), (0x94, &[0, 4])];
        let linux: [(_, &[u8]); _] =
            [(0x202, b"HdrS\x0f\x02"), (0x20f, &[1]), (0x236, &[3]), (0x300, b"6.12.1 test")];
        self.write("boot/vmlinuz", image(&[&pe[..], &linux].concat()));
        let table =
            "00100000 1600 35657ae44a989847865e4685a7bf8ec2 2800 de82b596b21ff745baeaa366c55a082d";
        let table = hex::decode(table.replace(' ', "")).unwrap();
        self.write(
            "firmware",
            image(&[(0, b"TDVF"), (8, &[1]), (4096 - 32 - table.len(), &table)]),
        );
        let built_in = "virtio_pci virtio_console virtio_blk dm-verity dm-crypt ext4 overlay ";
        self.write("lib/modules/6.12.1/modules.builtin", built_in.replace(' ', ".ko\n"));

        self.write("root/usr/bin/tell", "");
        fs::set_permissions(self.dir.join("root/usr/bin/tell"), PermissionsExt::from_mode(0o755))
            .unwrap();
        symlink("/usr/bin", self.dir.join("root/bin")).unwrap();
    }
}
