//! The few netlink messages that set the network up. Running `ip` and `nft` instead would slow every boot, and leave
//! the network to whatever the agent has done to those programs.
//!
//! The numbers are those of `linux/rtnetlink.h` and `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_ACK;
const INET: u8 = libc::AF_INET as u8;
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();

/// `ip address add OWN dev lo; ip route add default dev lo src OWN`
pub fn route_everything_to_loopback(own: Ipv4Addr) -> io::Result<()> {
    let own = own.octets();
    let address = [&[INET, 32, 0, libc::RT_SCOPE_UNIVERSE][..], &LOOPBACK, &attribute(libc::IFA_LOCAL, own)].concat();
    let route =
        [INET, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0];
    let route = [route.into(), attribute(libc::RTA_OIF, LOOPBACK), attribute(libc::RTA_PREFSRC, own)].concat();
    exchange(
        SockProtocol::NetlinkRoute,
        &[message(libc::RTM_NEWADDR, CREATE, &address), message(libc::RTM_NEWROUTE, CREATE, &route)],
    )
}

/// In a `nat` chain on `output`: `meta l4proto tcp ip daddr != 127.0.0.0/8 ip daddr != OWN dnat to RELAY`
pub fn redirect_tcp(own: Ipv4Addr, relay: SocketAddrV4) -> io::Result<()> {
    const DESTINATION_AT: i32 = 16;
    let (first, second) = (libc::NFT_REG_1, libc::NFT_REG_2);
    let expression = |name: &str, fields: &[Vec<u8>]| nest(1, &[text(1, name), nest(2, fields)]);
    let compare = |how, to: &[u8]| expression("cmp", &[number(1, first), number(2, how), nest(3, &[attribute(1, to)])]);
    let load =
        |register, value: &[u8]| expression("immediate", &[number(1, register), nest(2, &[attribute(1, value)])]);
    let load_destination = |length| {
        let header = libc::NFT_PAYLOAD_NETWORK_HEADER;
        expression("payload", &[number(1, first), number(2, header), number(3, DESTINATION_AT), number(4, length)])
    };
    let rule = [
        expression("meta", &[number(1, first), number(2, libc::NFT_META_L4PROTO)]),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
        load_destination(1),
        compare(libc::NFT_CMP_NEQ, &[127]),
        load_destination(4),
        compare(libc::NFT_CMP_NEQ, &own.octets()),
        load(first, &relay.ip().octets()),
        load(second, &relay.port().to_be_bytes()),
        expression(
            "nat",
            &[number(1, libc::NFT_NAT_DNAT), number(2, INET.into()), number(3, first), number(5, second)],
        ),
    ];
    let hook = [number(1, libc::NF_INET_LOCAL_OUT), number(2, libc::NF_IP_PRI_NAT_DST)];

    let tables = libc::NFNL_SUBSYS_NFTABLES;
    let batch = |edge: i32| message(edge as u16, 0, &[0, 0, 0, tables as u8]);
    let add = |what: i32, fields: &[Vec<u8>]| {
        message((tables << 8 | what) as u16, CREATE, &[vec![INET, 0, 0, 0], text(1, "ingle"), fields.concat()].concat())
    };
    exchange(
        SockProtocol::NetlinkNetFilter,
        &[
            batch(libc::NFNL_MSG_BATCH_BEGIN),
            add(libc::NFT_MSG_NEWTABLE, &[]),
            add(libc::NFT_MSG_NEWCHAIN, &[text(3, "out"), nest(4, &hook), text(7, "nat")]),
            add(libc::NFT_MSG_NEWRULE, &[text(2, "out"), nest(4, &rule)]),
            batch(libc::NFNL_MSG_BATCH_END),
        ],
    )
}

/// The kernel has dealt with the messages, and queued its answers, by the time that `send` returns.
fn exchange(protocol: SockProtocol, messages: &[Vec<u8>]) -> io::Result<()> {
    const HEADER: usize = 16;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    send(socket.as_raw_fd(), &messages.concat(), MsgFlags::empty())?;
    let mut answer = [0; HEADER + 4];
    while recv(socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).is_ok() {
        let [.., a, b, c, d] = answer;
        if let error @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
            return Err(io::Error::from_raw_os_error(-error));
        }
    }
    // Closing it waits for the kernel to be done with the change, which is some milliseconds that a boot can do without.
    std::mem::forget(socket);
    Ok(())
}

fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let (length, flags) = (16 + body.len() as u32, (flags | libc::NLM_F_REQUEST) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

fn attribute(kind: u16, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    let mut attribute = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

fn nest(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, attributes.concat())
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0"))
}
