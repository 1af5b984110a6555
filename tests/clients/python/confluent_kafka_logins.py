"""Makes a user with ACLs, and has it produce over TLS until the input ends, then consume."""

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from driver import input_ended, say

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
TOPIC = "anns-topic"
PASSWORD = "sesame"
ANY_ACL = AclBindingFilter(
    ResourceType.ANY,
    None,
    ResourcePatternType.ANY,
    None,
    None,
    AclOperation.ANY,
    AclPermissionType.ANY,
)


def log_in(broker, authority, admin_password):
    def config(mechanism, user="ann", password=PASSWORD):
        return {
            "bootstrap.servers": broker,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": authority,
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }

    admin = AdminClient(config("SCRAM-SHA-512", "admin", admin_password))
    prepare(admin)
    producers = [Producer(config(it) | {"enable.idempotence": True}) for it in MECHANISMS]
    consume(config("SCRAM-SHA-256"), produce(producers))
    say(send(Producer(config("PLAIN")), "closed").name())

    errors = []
    impostor = Producer(config("SCRAM-SHA-256", password="wrong") | {"error_cb": errors.append})
    impostor.produce(TOPIC, b"x")
    while not errors:
        impostor.poll(0.1)
    say(errors[0].name())
    say("deleted acls", len(results(admin.delete_acls([ANY_ACL]))[0]))


def results(futures):
    return [future.result() for future in futures.values()]


def prepare(admin):
    results(admin.create_topics([NewTopic(TOPIC, 1, 1)]))
    for mechanism in [ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512]:
        info = ScramCredentialInfo(mechanism, 4096)
        upsertion = UserScramCredentialUpsertion("ann", info, PASSWORD.encode())
        results(admin.alter_user_scram_credentials([upsertion]))
    [ann] = results(admin.describe_user_scram_credentials(["ann"]))
    say("mechanisms", len(ann.scram_credential_infos))
    allowed = ("User:ann", "*", AclOperation.ALL, AclPermissionType.ALLOW)
    acls = [
        AclBinding(kind, "anns-", ResourcePatternType.PREFIXED, *allowed)
        for kind in [ResourceType.TOPIC, ResourceType.GROUP]
    ]
    results(admin.create_acls(acls))
    say("acls", sum(acl in acls for acl in admin.describe_acls(ANY_ACL).result()))


def send(producer, topic):
    """Gives the error, if any."""
    outcomes = []
    producer.produce(topic, b"x", on_delivery=lambda error, _: outcomes.append(error))
    producer.flush()
    return outcomes[0]


def produce(producers):
    sent = 0
    while not input_ended():
        for producer in producers:
            if error := send(producer, TOPIC):
                raise KafkaException(error)
            sent += 1
    for mechanism in MECHANISMS:
        say("produced with", mechanism)
    return sent


def consume(config, count):
    consumer = Consumer(config | {"group.id": "anns-group", "auto.offset.reset": "earliest"})
    consumer.subscribe([TOPIC])
    for offset in range(count):
        message = consumer.poll()
        if message.error() or message.offset() != offset:
            raise KafkaException(message.error())
    consumer.commit(asynchronous=False)
    consumer.close()
    say("consumed all")
