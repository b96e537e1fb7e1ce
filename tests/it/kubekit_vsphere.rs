//! The real OpenTofu and vSphere provider, against govmomi's vCenter simulator on loopback.

mod vsphere {
    use plumbline_lab::process::command;
    use plumbline_lab::{Certificates, Process, free_port};

    use crate::kubekit::*;
    use crate::support::*;

    #[test]
    #[ignore = "make test-vsphere"]
    fn create_scale_replace_and_destroy() {
        let mut kit = Kit::new(&["--tofu", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tofu/simulated.sh")]);
        if let Some(plugins) = std::env::var("VSPHERE_PLUGIN_DIR").ok().filter(|folder| !folder.is_empty()) {
            kit.flags.extend(["--tofu-plugin-dir".into(), plugins]);
        }
        let (server, tls) = (format!("127.0.0.1:{}", free_port()), Certificates::new().unwrap());
        let mut vcsim = command("vcsim").unwrap();
        vcsim.args(["-l", &server, "-cluster", "0", "-username", "plumber", "-password", PASSWORD]);
        vcsim.arg("-tlscert").arg(kit.folder.write("tls.crt", &tls.certificate).unwrap());
        vcsim.arg("-tlskey").arg(kit.folder.write("tls.key", &tls.key).unwrap());
        let mut vcsim = Process::spawn(&mut vcsim, &kit.folder.join("vcsim.log")).unwrap();
        vcsim.wait_ready(|| std::net::TcpStream::connect(&server).is_ok()).unwrap();
        kit.edit(json!({"platforms": {"vsphere": {
            "datacenter": "DC0", "datastore": "LocalDS_0", "resource_pool": "DC0_H0/Resources", "folder": "",
            "default_node_pool": {"template_name": "DC0_H0_VM0", "root_vol_size": 10},
        }}}));

        let mut login = json!({"server": server, "username": "plumber", "password": PASSWORD});
        kit.login(login.clone());
        assert_eq!(kit.try_sync().code, Some(1));
        assert!(kit.message().contains("certificate"), "{}", kit.message());
        login["ca.crt"] = tls.authority.into();
        kit.login(login);

        let carry_out = |kit: &Kit, machines: [u32; 3], phase: &str| {
            let planned = kit.plan();
            assert_eq!(["add", "replace", "remove"].map(|count| planned["machines"][count].clone()), machines);
            assert_eq!(kit.sync(), phase, "{}", kit.message());
            assert_eq!(kit.plan(), Value::Null);
        };
        carry_out(&kit, [3, 0, 0], "Synced");
        kit.edit_pools(json!({"worker": {"count": 3}}));
        carry_out(&kit, [1, 0, 0], "Synced");

        kit.push_policy(json!({"policies": [{"approval": "required"}]}));
        kit.edit_pools(json!({"worker": {"count": 4, "template_name": "DC0_H0_VM1"}}));
        assert_eq!(kit.sync(), "Held");
        kit.approve();
        carry_out(&kit, [0, 3, 0], "Synced");
        kit.push_policy(json!({}));

        kit.edit_pools(json!({"worker": {"count": 1}}));
        carry_out(&kit, [0, 0, 3], "Synced");
        // The VMs keep their names under other addresses, so the old ones have to go first.
        kit.edit(json!({"version": "1.0"}));
        carry_out(&kit, [2, 0, 2], "Synced");
        kit.decommission();
        carry_out(&kit, [0, 0, 2], "Deleted");
    }
}
